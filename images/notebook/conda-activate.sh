# The base sets up `conda activate` in ~/.bashrc, which the mounted home hides.
if [ -r "${CONDA_DIR:-/opt/conda}/etc/profile.d/conda.sh" ]; then
    . "${CONDA_DIR:-/opt/conda}/etc/profile.d/conda.sh"
fi
