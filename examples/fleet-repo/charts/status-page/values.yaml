image: nginxinc/nginx-unprivileged:1.27
replicas: 1
member: unknown
notice: All is well
