# Stands in for zero-to-jupyterhub's k8s-hub 4.4.0: its versions, paths, user and command.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY prefix /usr/local
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf --mount=type=secret,id=pip-cert \
    python3 -m pip install --no-cache-dir \
        jupyterhub==5.5.0 jupyterhub-kubespawner==7.0.0 jupyterhub-idle-culler==1.4.0 \
        kubernetes-asyncio==36.1.0 pydantic==2.13.4 pycurl \
 && useradd --create-home --uid 1000 jovyan \
 && install --directory --owner jovyan --group jovyan /srv/jupyterhub
WORKDIR /srv/jupyterhub
USER jovyan
ENTRYPOINT ["tini", "--"]
CMD ["jupyterhub", "--config", "/usr/local/etc/jupyterhub/jupyterhub_config.py"]
