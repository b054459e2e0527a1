# Added by the hub, for terminals. Some images reset PATH for a login shell.
if [ -n "${GPUSPAWNER_PATH-}" ]; then
    case ":$PATH:" in *":${GPUSPAWNER_PATH#*:}:"*) ;; *) PATH=$GPUSPAWNER_PATH:$PATH ;; esac
fi
# Jupyter's images set up `conda activate` in ~/.bashrc, which the mounted home hides.
if [ -r "${CONDA_DIR:-/opt/conda}/etc/profile.d/conda.sh" ]; then
    . "${CONDA_DIR:-/opt/conda}/etc/profile.d/conda.sh"
fi
