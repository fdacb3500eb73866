ARG BASE_IMAGE=python:3.15-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
RUN python -m venv /opt/ystd
COPY requirements/runtime.txt requirements/
# Both secrets are optional: they configure pip for a private package index, and are stored in no layer.
RUN --mount=type=secret,id=pip-config,target=/etc/pip.conf --mount=type=secret,id=ca-certificates \
    /opt/ystd/bin/pip install --no-cache-dir --compile --only-binary :all: --requirement requirements/runtime.txt
COPY pyproject.toml README.md ./
COPY service service
RUN --mount=type=secret,id=pip-config,target=/etc/pip.conf --mount=type=secret,id=ca-certificates \
    /opt/ystd/bin/pip install --no-cache-dir --compile --no-deps .

FROM ${BASE_IMAGE}
# The base image has no bytecode for the standard library, and a read-only container cannot cache any.
RUN python -c "import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path('stdlib'), quiet=1)"
COPY --from=build /opt/ystd /opt/ystd
# OpenBLAS and Arrow (which reads OMP_NUM_THREADS) would start a thread per core of the host, whatever the CPU quota.
ENV PATH=/opt/ystd/bin:$PATH \
    OPENBLAS_NUM_THREADS=1 \
    OMP_NUM_THREADS=2 \
    YSTD_HOST=0.0.0.0 \
    YSTD_PORT=8000
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['YSTD_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["ystd"]
CMD ["serve"]
