# Stands in for JupyterHub's configurable-http-proxy image.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY prefix /usr/local
USER 65534
ENTRYPOINT ["configurable-http-proxy"]
