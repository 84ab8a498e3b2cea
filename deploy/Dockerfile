# From the top of the repository: docker build -f deploy/Dockerfile -t REGISTRY/vcctl .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/vcctl && /opt/vcctl/bin/pip install --no-cache-dir /src

FROM python:3.13-slim
COPY --from=build /opt/vcctl /opt/vcctl
# Each watch has a thread, and glibc would give each thread an arena of its own to fragment.
ENV PATH=/opt/vcctl/bin:$PATH PYTHONUNBUFFERED=1 MALLOC_ARENA_MAX=2
USER 65532:65532
ENTRYPOINT ["vcctl"]
