# A whole fleet on one machine: `docker compose up --wait`. docs/compose.md is the manual.
name: fleethub

x-build: &build
  context: .
  dockerfile: deploy/Dockerfile
  args:
    PYTHON_IMAGE: ${FLEETHUB_PYTHON_IMAGE:-docker.io/library/python:3.11-slim-bookworm}

# Each of our two images has `build` on one service only, since parallel builds of one tag can collide.
x-product: &product
  image: fleethub:compose
  pull_policy: never
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  # Docker passes its client's proxy settings into containers, and no proxy can reach these services.
  environment: &direct
    no_proxy: "*"

x-local: &local
  <<: *product
  image: fleethub-local:compose

x-healthy: &healthy
  condition: service_healthy
x-done: &done
  condition: service_completed_successfully
# A check with spaces in an argument is written for the shell, because Podman splits the list form again.
x-check: &check
  interval: 5s
  timeout: 10s
  retries: 6
  start_period: 3m

x-hub: &hub
  <<: *product
  entrypoint:
    - sh
    - -ec
    - |
      export FLEETHUB_DATABASE_URL="postgresql://fleethub:$$(cat /secrets/postgres-password)@postgres/fleethub"
      export FLEETHUB_ENCRYPTION_KEYS="$$(cat /secrets/encryption-keys)"
      export FLEETHUB_ADMIN_TOKEN="$$(cat /secrets/admin-token)"
      exec fleethub "$$@"
    - fleethub
  environment:
    <<: *direct
    HOME: /tmp
    FLEETHUB_DATA_DIR: /tmp/hub
    FLEETHUB_REDIS_URL: redis://redis:6379/0
  volumes: [secrets:/secrets:ro]
  networks: [storage]
  depends_on: {migrate: *done, redis: *healthy}

x-register: &register
  <<: *local
  restart: "no"
  entrypoint: [python, /opt/compose/register.py]
  volumes: [secrets:/secrets:ro, join-tokens:/data]
  depends_on: {hub: *healthy}

x-member: &member
  <<: *local
  entrypoint: [python, -m, localfleet.standalone, --data-dir=/data, --bind-address=0.0.0.0]
  healthcheck:
    <<: *check
    test: [CMD, kubectl, --kubeconfig=/data/kubeconfig, get, --raw=/api/v1/namespaces/default/serviceaccounts/default]

# Each depends on the hub so that it stops first, and can hand its lease back.
x-agent: &agent
  <<: *product
  entrypoint:
    - sh
    - -ec
    # A member's kubeconfig is written for the host, where its port is published on loopback.
    - |
      sed "s|https://127.0.0.1:|https://$$1:|" /member/kubeconfig > /tmp/kubeconfig
      exec fleethub-agent --hub http://hub:8080 --kubeconfig /tmp/kubeconfig --metrics-port 9090 \
        --join-token-file "/join-tokens/$$1" --token-file /data/token
    - fleethub-agent
  healthcheck:
    <<: *check
    # Healthy means joined and holding the lease, so that `up --wait` returns a fleet that can take work.
    test: >-
      python -c "import urllib.request as r;
      assert b'fleethub_agent_may_write 1.0' in r.urlopen('http://127.0.0.1:9090/metrics').read().splitlines()"

services:
  secrets:
    <<: *local
    build: {<<: *build, target: local}
    restart: "no"
    command: [python, /opt/compose/make_secrets.py]
    volumes: [secrets:/data]
    network_mode: none

  postgres:
    image: ${FLEETHUB_POSTGRES_IMAGE:-docker.io/library/postgres:17}
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      POSTGRES_USER: fleethub
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    volumes: [secrets:/secrets:ro, postgres:/var/lib/postgresql/data]
    networks: [storage]
    depends_on: {secrets: *done}
    healthcheck:
      <<: *check
      # Over TCP, because the server that sets up a new database answers on the socket and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=fleethub]

  redis:
    image: ${FLEETHUB_REDIS_IMAGE:-docker.io/library/redis:8}
    restart: unless-stopped
    # It holds only hints, so nothing is saved, and only the storage network reaches it.
    command: [redis-server, --save, "", --protected-mode, "no"]
    tmpfs: [/data]
    networks: [storage]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, ping]

  migrate:
    <<: *hub
    build: {<<: *build, target: fleethub}
    restart: "no"
    command: [db, upgrade]
    depends_on: {postgres: *healthy}

  hub:
    <<: *hub
    command: [serve, --host=0.0.0.0]
    ports: ["127.0.0.1:${FLEETHUB_HUB_PORT:-8080}:8080"]
    networks: [default, storage]
    healthcheck:
      <<: *check
      test: python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/readyz')"

  worker:
    <<: *hub
    command: [worker, --metrics-port=9090]
    volumes: [secrets:/secrets:ro, "${FLEETHUB_REPOSITORY:-.}:/repository:ro"]
    healthcheck:
      <<: *check
      test: python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:9090/metrics')"

  register:
    <<: *register
    command:
      - member-1 env=canary region=west
      - member-2 env=prod region=east
      - member-3 env=prod region=north

  member-1:
    <<: *member
    command: [--name=member-1, --server-name=member-1, "--port=${FLEETHUB_MEMBER_1_PORT:-16441}"]
    ports: ["127.0.0.1:${FLEETHUB_MEMBER_1_PORT:-16441}:${FLEETHUB_MEMBER_1_PORT:-16441}"]
    volumes: [member-1:/data]

  agent-1:
    <<: *agent
    command: [member-1]
    volumes: [agent-1:/data, member-1:/member:ro, join-tokens:/join-tokens:ro]
    depends_on: {hub: *healthy, register: *done, member-1: *healthy}

  member-2:
    <<: *member
    command: [--name=member-2, --server-name=member-2, "--port=${FLEETHUB_MEMBER_2_PORT:-16442}"]
    ports: ["127.0.0.1:${FLEETHUB_MEMBER_2_PORT:-16442}:${FLEETHUB_MEMBER_2_PORT:-16442}"]
    volumes: [member-2:/data]

  agent-2:
    <<: *agent
    command: [member-2]
    volumes: [agent-2:/data, member-2:/member:ro, join-tokens:/join-tokens:ro]
    depends_on: {hub: *healthy, register: *done, member-2: *healthy}

  member-3:
    <<: *member
    command: [--name=member-3, --server-name=member-3, "--port=${FLEETHUB_MEMBER_3_PORT:-16443}"]
    ports: ["127.0.0.1:${FLEETHUB_MEMBER_3_PORT:-16443}:${FLEETHUB_MEMBER_3_PORT:-16443}"]
    volumes: [member-3:/data]

  agent-3:
    <<: *agent
    command: [member-3]
    volumes: [agent-3:/data, member-3:/member:ro, join-tokens:/join-tokens:ro]
    depends_on: {hub: *healthy, register: *done, member-3: *healthy}

  cli:
    <<: *local
    profiles: [cli]
    restart: "no"
    entrypoint: [sh, -ec, 'FLEETHUB_TOKEN="$$(cat /secrets/admin-token)" exec fleethub "$$@"', fleethub]
    command: [--help]
    environment: {<<: *direct, HOME: /tmp, FLEETHUB_URL: "http://hub:8080"}
    working_dir: /checkout
    volumes: [secrets:/secrets:ro, .:/checkout:ro]

  k3s:
    profiles: [k3s]
    image: ${FLEETHUB_K3S_IMAGE:-docker.io/rancher/k3s:v1.34.1-k3s1}
    restart: unless-stopped
    # A kubelet makes containers of its own.
    privileged: true
    # The node is named after the host, and must keep its name when the container is made anew.
    hostname: k3s
    command:
      - server
      - --https-listen-port=${FLEETHUB_K3S_PORT:-16450}
      - --tls-san=k3s
      - --disable=traefik,metrics-server
      - --write-kubeconfig=/etc/rancher/kubeconfig
      - --write-kubeconfig-mode=644
    ports: ["127.0.0.1:${FLEETHUB_K3S_PORT:-16450}:${FLEETHUB_K3S_PORT:-16450}"]
    tmpfs: [/run, /var/run]
    volumes: [k3s:/var/lib/rancher/k3s, k3s-config:/etc/rancher]
    healthcheck:
      <<: *check
      test: [CMD, kubectl, --kubeconfig=/etc/rancher/kubeconfig, get, --raw=/readyz]

  register-k3s:
    <<: *register
    profiles: [k3s]
    command: [k3s env=dev region=west]

  agent-k3s:
    <<: *agent
    profiles: [k3s]
    command: [k3s]
    volumes: [agent-k3s:/data, k3s-config:/member:ro, join-tokens:/join-tokens:ro]
    depends_on: {hub: *healthy, register-k3s: *done, k3s: *healthy}

networks:
  storage:

volumes:
  secrets:
  join-tokens:
  postgres:
  member-1:
  member-2:
  member-3:
  agent-1:
  agent-2:
  agent-3:
  k3s:
  k3s-config:
  agent-k3s:
