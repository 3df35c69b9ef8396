# One image runs the hub, its workers, the agent and the CLI. From the repository's root:
#
#     docker build -f deploy/Dockerfile -t fleethub:0.1.0 .
#
# Our own code is the last layer of each image, so a change to it downloads nothing.
ARG PYTHON_IMAGE=docker.io/library/python:3.11-slim-bookworm


FROM ${PYTHON_IMAGE} AS requirements
WORKDIR /src
COPY pyproject.toml ./
RUN python3 -c "import pathlib, tomllib; \
toml = tomllib.loads(pathlib.Path('pyproject.toml').read_text()); \
pathlib.Path('build.txt').write_text('\n'.join(toml['build-system']['requires'])); \
pathlib.Path('run.txt').write_text('\n'.join(toml['project']['dependencies'])); \
pathlib.Path('local.txt').write_text('\n'.join(toml['project']['optional-dependencies']['local']))"


FROM ${PYTHON_IMAGE} AS dependencies
WORKDIR /src
COPY constraints.txt ./
COPY --from=requirements /src/run.txt ./
RUN python3 -m venv /opt/fleethub && /opt/fleethub/bin/pip install --no-cache-dir -c constraints.txt -r run.txt


FROM dependencies AS build
COPY --from=requirements /src/build.txt ./
RUN /opt/fleethub/bin/pip install --no-cache-dir -r build.txt
COPY . ./
RUN /opt/fleethub/bin/pip install --no-cache-dir --no-index --no-deps --no-build-isolation --root /built .


FROM ${PYTHON_IMAGE} AS fetcher
WORKDIR /src
COPY constraints.txt ./
RUN python3 -m venv /opt/fetch && /opt/fetch/bin/pip install --no-cache-dir -c constraints.txt py-rattler
COPY fleet_api/errors.py fleet_api/
COPY fleet_runtime/pinned_programs.py fleet_runtime/


# What the hub reads a placement's sources with.
FROM fetcher AS tools
RUN mkdir /tools && XDG_CACHE_HOME=/src/cache /opt/fetch/bin/python -c \
    "import shutil, sys; from fleet_runtime.pinned_programs import find_program; \
[shutil.copy(find_program(name), '/tools') for name in sys.argv[1:]]" helm kustomize sops \
    && rm -r /src/cache


FROM ${PYTHON_IMAGE} AS runtime
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -r /var/lib/apt/lists/*
COPY --from=tools /tools /usr/local/bin
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home fleethub \
    && install -d -o fleethub -g fleethub /data
COPY --from=dependencies /opt/fleethub /opt/fleethub
ENV PATH=/opt/fleethub/bin:$PATH HOME=/data FLEETHUB_DATA_DIR=/data/hub PYTHONUNBUFFERED=1


FROM fetcher AS programs
RUN XDG_CACHE_HOME=/src/cache /opt/fetch/bin/python -c \
    "from fleet_runtime.pinned_programs import find_program; find_program('etcd')" \
    && mkdir /programs && cd cache/fleethub/kubernetes-*/bin \
    && cp etcd kube-apiserver kube-controller-manager kube-scheduler kubectl /programs \
    && rm -r /src/cache


# For docker-compose.yml only: adds a Kubernetes control plane, kubectl and the set-up scripts.
FROM runtime AS local
COPY --from=programs /programs /usr/local/bin
COPY constraints.txt /tmp/
COPY --from=requirements /src/local.txt /tmp/
RUN pip install --no-cache-dir -c /tmp/constraints.txt -r /tmp/local.txt
ENV FLEETHUB_BIN_DIR=/usr/local/bin
COPY --from=build --chown=10001 /src/deploy/compose /opt/compose
COPY --from=build /built /
USER 10001:10001


FROM runtime AS fleethub
COPY --from=build /built /
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 10001:10001
EXPOSE 8080
CMD ["fleethub", "serve", "--host", "::"]
