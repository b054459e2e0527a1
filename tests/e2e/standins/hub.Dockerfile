# Stands in for zero-to-jupyterhub's k8s-hub 4.4.0: its versions, paths, user and command.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY prefix /usr/local
# Only what a hub imports is compiled. jsonschema spends seconds on rfc3987_syntax if it is there.
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf --mount=type=secret,id=pip-cert \
    python3 -m pip install --no-cache-dir --no-compile \
        jupyterhub==5.5.0 jupyterhub-kubespawner==7.0.0 jupyterhub-idle-culler==1.4.0 \
        kubernetes-asyncio==36.1.0 pydantic==2.13.4 pycurl \
 && rm -rf /usr/local/lib/python3.12/site-packages/rfc3987_syntax \
 && python3 -c 'import aiohttp.web, alembic.config, http.server, jupyterhub.app, kubespawner, pydantic.main' \
 && python3 -c 'import kubernetes_asyncio.client.api.core_v1_api, sqlalchemy.dialects.sqlite' \
 && useradd --create-home --uid 1000 jovyan \
 && install --directory --owner jovyan --group jovyan /srv/jupyterhub
WORKDIR /srv/jupyterhub
USER jovyan
ENTRYPOINT ["tini", "--"]
CMD ["jupyterhub", "--config", "/usr/local/etc/jupyterhub/jupyterhub_config.py"]
