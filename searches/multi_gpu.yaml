# Each trial on two Ray Train workers: two GPUs over NCCL, or two CPU cores over gloo where there is no GPU.
#
#   python -m earl_ray.sweep searches/multi_gpu.yaml
#
# The workers split each batch, so this is the same experiment as with one. It pays off for a large network, and
# not for this small one. For many trials, one worker each finishes sooner.
name: multi_gpu

settings:
  dataset: digits
  noise: symmetric
  noise_rate: 0.4
  buffer_size: 100
  workers: 2

grid:
  method: [er_ace, earl]
  seed: [0, 1]

# resources: {cpus: 4, gpus: 1}   # for each worker; unset, it is one CPU and, if there are any, one GPU
