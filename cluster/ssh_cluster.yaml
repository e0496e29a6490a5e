# PanoPose on your own machines. Fill in every YOUR_ value, then, from the checkout's root:
#   make wheel && ray up cluster/ssh_cluster.yaml
# docs/cluster.md has the steps. `ray up` ends any other Ray that this user runs on those machines.
# To uninstall, delete ~/.panopose, ~/ray_bootstrap_* and PanoPose's line in ~/.bashrc on each.
cluster_name: panopose-ssh

# `ray up` copies ~/.ray/auth_token from your machine to the nodes, and makes it if there is none.
auth_mode: token

provider:
  type: local
  head_ip: YOUR_HEAD_ADDRESS
  worker_ips: [YOUR_WORKER_ADDRESSES]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: YOUR_KEY_FILE  # the head gets a copy, to reach the workers: make a key for this alone

file_mounts:
  ~/.panopose/dist: dist/cluster

setup_commands:
  # PANOPOSE_RUNS may also be a folder that every node mounts. For an S3 server of your own, add AWS_ENDPOINT_URL.
  # Keys belong in ~/.aws/credentials on each node, not here.
  # Set PANOPOSE_GPUS to the number of GPUs on all machines, so that jobs wait for those that are down.
  - >-
    bash ~/.panopose/dist/set_up_node.sh
    PANOPOSE_GPUS=0
    PANOPOSE_RUNS=s3://YOUR_BUCKET/runs
    AWS_EC2_METADATA_DISABLED=true

# Each node takes the address at which SSH reached it. Ray would take the one that leads to the internet.
# Ray's newer autoscaler never starts the workers of a cluster of this kind, so the head runs the older one.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n "$(ulimit -Hn)"; read -r _ _ address _ <<< "$SSH_CONNECTION";
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --node-ip-address="$address"
    --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    ulimit -n "$(ulimit -Hn)"; read -r _ _ address _ <<< "$SSH_CONNECTION";
    ray start --address="$RAY_HEAD_IP:6379" --node-ip-address="$address"
