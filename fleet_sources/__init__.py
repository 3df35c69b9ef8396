"""Reading what a placement is made of: manifests, charts, kustomizations, trees and clusters. Nothing here prints."""
