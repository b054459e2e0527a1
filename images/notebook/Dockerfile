# A Jupyter CUDA image plus the status item, the GPU dashboard, TensorBoard's and VS Code's launchers
# and the gpuspawner command.
# images/build.py lists the other bases.
ARG BASE_IMAGE=quay.io/jupyter/pytorch-notebook:cuda12-2026-07-28
FROM ${BASE_IMAGE}

USER root
COPY images/notebook/condarc /etc/conda/condarc
COPY images/notebook/jupyter_config.py /etc/jupyter/jupyter_config.py
RUN chmod a+rX /etc/conda /etc/conda/condarc /etc/jupyter /etc/jupyter/jupyter_config.py

# A number, because Kubernetes cannot tell whether a name satisfies runAsNonRoot.
USER 1000
COPY --chown=1000:100 client /tmp/source

# With -s, nothing that a user installs in their home can break the command.
RUN --mount=type=secret,id=pip-conf,target=/etc/pip.conf,mode=0444 \
    --mount=type=secret,id=pip-cert,mode=0444 \
    python3 -m pip install --no-cache-dir jupyterlab-nvdashboard==0.15.0 jupyter-server-proxy==4.6.1 /tmp/source \
 && sed -i '1s/$/ -s/' "$(command -v gpuspawner)" \
 && rm -r /tmp/source
