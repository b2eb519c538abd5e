# Runs a program under an MPS daemon that is started for it and stopped after it, as by hand.
set -eu
CUDA_MPS_PIPE_DIRECTORY=$(mktemp -d -p "$PWD")
export CUDA_MPS_PIPE_DIRECTORY CUDA_MPS_LOG_DIRECTORY="$CUDA_MPS_PIPE_DIRECTORY"
nvidia-cuda-mps-control -d
trap 'echo quit | nvidia-cuda-mps-control' EXIT
"$@"
