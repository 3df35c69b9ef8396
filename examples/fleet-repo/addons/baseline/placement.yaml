# With no policy it goes to every member, and with no sources it is the other files in this folder.
apiVersion: fleethub/v1
kind: Placement
metadata:
  name: baseline
