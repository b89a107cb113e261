#!/bin/sh
#SBATCH --nodes=2
#SBATCH --time=15
# Tunes a model on the processors of all the job's hosts, and then times it on one of them:
#   sbatch examples/clusters/job.sbatch examples/digits/digits.onnx examples/digits/zero_to_nine.npz
set -eu
export KERNWAY_NODES=slurm

kernway devices
kernway tune "$1" --inputs "$2" --device all/cpu --budget 10m
kernway bench "$1" --inputs "$2" --device any/cpu
