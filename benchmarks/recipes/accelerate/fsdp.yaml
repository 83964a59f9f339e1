# Master weights and the optimiser's state sharded over 8 GPUs. docs/scaling.md says how far this has been run.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
num_machines: 1
num_processes: 8
mixed_precision: bf16
fsdp_config: # the one layout that the trainer has: the whole model, gathered once a step
  fsdp_version: 2
  fsdp_auto_wrap_policy: NO_WRAP
  fsdp_reshard_after_forward: false
  fsdp_cpu_ram_efficient_loading: false
  fsdp_offload_params: false
