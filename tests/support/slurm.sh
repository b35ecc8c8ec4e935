#!/usr/bin/env bash
# Runs a command on a one-node Slurm of its own, in the working directory.
# Start it as root under `unshare --net --pid --fork --kill-child`: it then has only loopback, and leaves no daemon behind.
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
ip link set lo up
# glibc resolves no name until some address other than 127.0.0.1 is set.
ip address add 127.0.0.2/8 dev lo
mungekey --create --keyfile "$state/munge.key"
munged --force --key-file "$state/munge.key" --socket "$state/munge.socket" --pid-file "$state/munge.pid" \
  --log-file "$state/munge.log" --seed-file "$state/munge.seed"
export SLURM_CONF="$state/slurm.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=15
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/node.pid
SlurmctldLogFile=$PWD/controller.log
SlurmdLogFile=$PWD/node.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
echo CgroupPlugin=cgroup/v1 > "$state/cgroup.conf"
slurmctld
slurmd
timeout 60 bash -c 'until sinfo -h -o %t | grep -qx idle; do sleep 1; done'
"$@"
