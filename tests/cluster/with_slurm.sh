#!/usr/bin/env bash
# with_slurm.sh COMMAND...: run a command, as root, beside a real one-node SLURM cluster.
# The cluster has network and process namespaces of its own, so nothing can reach it and it ends with the command.
set -euo pipefail

if (($$ != 1)); then
    exec unshare --net --pid --mount-proc --kill-child "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo finds no address on a host that has only 127.0.0.1

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
mkdir "$state/controller" "$state/node"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
DefMemPerCPU=2000
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=debug Nodes=localhost Default=YES State=UP
CONF

mungekey --create --keyfile="$state/munge.key"
munged --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munge.pid" \
    --seed-file="$state/munge.seed" --log-file="$state/munge.log"
slurmctld -L "$state/slurmctld.log"
slurmd -N localhost -L "$state/slurmd.log"
if ! timeout 60 sh -c 'until sinfo --noheader --format=%T | grep -qx idle; do sleep 0.5; done'; then
    tail "$state"/*.log >&2
    exit 1
fi
"$@"
