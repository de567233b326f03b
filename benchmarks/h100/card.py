"""An H100, as the compilers are told of it."""

NAME = "NVIDIA H100 80GB HBM3"
MEMORY_BYTES = 84_942_979_072
MULTIPROCESSORS = 132
SHARED_BYTES_PER_BLOCK = 232_448
L2_BYTES = 50 * 2**20
REGISTERS_PER_MULTIPROCESSOR = 65_536
THREADS_PER_MULTIPROCESSOR = 2048
THREADS_PER_BLOCK = 1024
THREADS_PER_WARP = 32

# XLA's GpuTargetConfigProto.
XLA_TARGET = f"""
platform_name: "CUDA"
device_description_str: "{NAME}"
runtime_version {{ major: 13 }}
dnn_version_info {{ major: 9 minor: 12 }}
gpu_device_info {{
  cuda_compute_capability {{ major: 9 feature_extension: ACCELERATED_FEATURES }}
  device_memory_size: {MEMORY_BYTES}
  memory_bandwidth: 3352320000000
  l2_cache_size: {L2_BYTES}
  clock_rate_ghz: 1.98
  core_count: {MULTIPROCESSORS}
  fpus_per_core: 128
  registers_per_core_limit: {REGISTERS_PER_MULTIPROCESSOR}
  registers_per_block_limit: {REGISTERS_PER_MULTIPROCESSOR}
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: {SHARED_BYTES_PER_BLOCK}
  threads_per_core_limit: {THREADS_PER_MULTIPROCESSOR}
  threads_per_block_limit: {THREADS_PER_BLOCK}
  threads_per_warp: {THREADS_PER_WARP}
  block_dim_limit_x: {2**31 - 1}
  block_dim_limit_y: {2**16 - 1}
  block_dim_limit_z: {2**16 - 1}
}}
"""
