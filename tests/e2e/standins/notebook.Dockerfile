# Stands in for Jupyter's CUDA images: their conda, paths, user and GPU variables, with no CUDA library.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY --chown=1000:100 prefix /opt/conda
RUN useradd --create-home --shell /bin/bash --uid 1000 --gid 100 jovyan && chown 1000:100 /opt/conda
ENV CONDA_DIR=/opt/conda HOME=/home/jovyan SHELL=/bin/bash PATH=/opt/conda/bin:${PATH} \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
# Only what a server and a kernel import is compiled. jsonschema spends seconds on rfc3987_syntax if it is there.
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf,mode=0444 --mount=type=secret,id=pip-cert,mode=0444 \
    python3 -m pip install --no-cache-dir --no-compile jupyterhub==5.5.0 jupyterlab \
 && cd /opt/conda/lib/python3.13/site-packages \
 && rm -rf rfc3987_syntax jedi/third_party /opt/conda/share/jupyterhub \
 && python3 -c 'import jupyterhub.singleuser.extension, jupyterlab.labapp, jupyter_lsp, jupyter_server_terminals' \
 && python3 -c 'import ipykernel.debugger, ipykernel.kernelapp, jupyter_server.nbconvert.handlers, nbclient, nbconvert'
WORKDIR /home/jovyan
ENTRYPOINT ["tini", "-g", "--"]
CMD ["jupyterhub-singleuser", "--ip=0.0.0.0"]
