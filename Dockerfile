# Serves a model mounted at /model. docs/containers.md says how to run it.
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY . .
# Only training, reports and file formats use what is uninstalled. Without LightGBM the image needs no libgomp.
# The bytecode is compiled here because the running image cannot write it.
RUN python -m venv /opt/mhrisk \
    && /opt/mhrisk/bin/pip install --no-cache-dir --no-compile -c constraints.txt '.[sequence-serving]' \
    && /opt/mhrisk/bin/pip uninstall --yes contourpy fastexcel fonttools hyperopt kiwisolver lightgbm matplotlib \
        networkx pandas pillow pip pyarrow scikit-learn scipy setuptools shap xlsxwriter \
    && /opt/mhrisk/bin/python -m compileall -q -j 0 /opt/mhrisk/lib

FROM python:3.11-slim-bookworm
COPY --from=build /opt/mhrisk /opt/mhrisk
COPY deploy/healthcheck.py /opt/mhrisk/healthcheck.py
# Numba compiles for the processor that it runs on, so its cache is filled at start-up, once for all the workers.
ENV PATH=/opt/mhrisk/bin:$PATH \
    NUMBA_CACHE_DIR=/tmp/numba \
    MHRISK_MODEL=/model \
    MHRISK_HOST=0.0.0.0 \
    MHRISK_PORT=8000
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=120s CMD ["python", "/opt/mhrisk/healthcheck.py"]
ENTRYPOINT ["mhrisk"]
CMD ["serve"]
