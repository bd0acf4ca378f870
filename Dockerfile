FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/graphvigil \
    && /opt/graphvigil/bin/pip install --no-cache-dir --constraint /source/constraints.txt \
        "/source[avro,dask,geo,postgresql]"

FROM python:3.11-slim
COPY --from=build /opt/graphvigil /opt/graphvigil
RUN useradd --uid 10001 --create-home graphvigil \
    && install -d -o graphvigil /var/lib/graphvigil /var/cache/graphvigil /var/lib/token
ENV PATH=/opt/graphvigil/bin:$PATH NUMBA_CACHE_DIR=/var/cache/graphvigil
USER 10001
WORKDIR /var/lib/graphvigil
# Compiles the kernels now, so that a container starts in seconds.
RUN graphvigil compile
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s CMD \
    ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]
ENTRYPOINT ["graphvigil"]
CMD ["run", "/etc/graphvigil/graphvigil.yaml"]
