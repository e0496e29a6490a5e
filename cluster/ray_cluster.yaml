# PanoPose on AWS. Fill in YOUR_BUCKET and YOUR_IMAGE_ID, then, from the checkout's root:
#   make wheel && ray up cluster/ray_cluster.yaml
# docs/cluster.md has the steps. This file passes Ray's schema, but has not been launched on AWS.
cluster_name: panopose
max_workers: 10
idle_timeout_minutes: 10

# `ray up` copies ~/.ray/auth_token from your machine to the nodes, and makes it if there is none.
auth_mode: token

# Ray's own security group admits SSH from anywhere, and all else only from the cluster's nodes. To narrow SSH, make a
# group of your own, and name it in SecurityGroupIds below. (`provider.security_group` can only add rules.)
#   export AWS_DEFAULT_REGION=us-east-1
#   group=$(aws ec2 create-security-group --group-name panopose --description PanoPose --query GroupId --output text)
#   aws ec2 authorize-security-group-ingress --group-id $group --protocol tcp --port 22 --cidr YOUR_ADDRESS/32
#   aws ec2 authorize-security-group-ingress --group-id $group --protocol all --source-group $group
provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # a stopped node's disk is still billed

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 2}  # of 8: the rest are for Prefect, reports and Ray itself
    node_config:
      <<: &every_node
        # Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04). This prints its id in a region:
        #   aws ssm get-parameter --region us-east-1 --query Parameter.Value --output text \
        #     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
        ImageId: YOUR_IMAGE_ID
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
        MetadataOptions: {HttpTokens: required}
        # SecurityGroupIds: [YOUR_GROUP_ID]
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: panopose-head}  # cluster/aws_resources.yaml makes both profiles

  decoder:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      <<: *every_node
      InstanceType: c6i.4xlarge
      IamInstanceProfile: {Name: panopose-worker}
      # InstanceMarketOptions: {MarketType: spot}

  trainer:  # two of these need a quota of 96 vCPUs for G instances
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      <<: *every_node
      InstanceType: g5.12xlarge
      IamInstanceProfile: {Name: panopose-worker}
      # InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/.panopose/dist: dist/cluster

initialization_commands:
  # A new instance is still updating itself, and holds apt's locks meanwhile.
  - >-
    python3 -c 'import ensurepip' && command -v tmux ||
    { cloud-init status --wait; sudo apt-get update;
    sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv tmux; }

setup_commands:
  # PANOPOSE_GPUS is what the cluster can grow to: max_workers × GPU, summed over the node types.
  - >-
    bash ~/.panopose/dist/set_up_node.sh
    PANOPOSE_RUNS=s3://YOUR_BUCKET/runs
    PANOPOSE_GPUS=8
    AWS_DEFAULT_REGION=us-east-1

head_setup_commands:
  - pip install --quiet --constraint ~/.panopose/dist/constraints.txt boto3  # the autoscaler's way to EC2

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n "$(ulimit -Hn)";
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n "$(ulimit -Hn)"; ray start --address="$RAY_HEAD_IP:6379"
