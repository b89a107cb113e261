# A Slurm cluster in the present folder, with the kernway command at $1. It must be the first process of new process,
# mount and network namespaces: nothing outside can reach its daemons, and all of them end when its input does.
#
# The controller and the clients are at 10.77.0.1, and the hosts alpha and beta at .2 and .3, by no name that resolves.
# Each has a tmp of its own, and beta cannot see into not-on-beta.
set -eu
[ $$ = 1 ]
PATH=$PATH:/usr/sbin:/sbin
export SLURM_CONF="$PWD/slurm.conf"

cat > slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(10.77.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/controller.pid
SlurmdPidFile=$PWD/%n.pid
NodeName=alpha NodeAddr=10.77.0.2 CPUs=8 State=IDLE
NodeName=beta NodeAddr=10.77.0.3 CPUs=8 State=IDLE
PartitionName=all Nodes=ALL Default=YES
END
mkdir state tmp not-on-beta spool-alpha spool-beta
touch not-on-beta/kernway
mount --bind "$1" not-on-beta/kernway
mount -t tmpfs none /run

ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.1/24 dev switch
ip link set switch up
slurmctld -D -i >&2 &

start_host() {
    ip netns add "$1"
    ip link add "$1" type veth peer name eth0 netns "$1"
    ip link set "$1" master switch up
    nsenter --net="/run/netns/$1" unshare --mount sh -ec "
        ip link set lo up; ip address add $2/24 dev eth0; ip link set eth0 up
        for hidden in $3; do mount -t tmpfs none \$hidden; done
        exec slurmd -D -N $1" >&2 &
}
start_host alpha 10.77.0.2 tmp
start_host beta 10.77.0.3 "tmp not-on-beta"

for _ in $(seq 600); do
    if [ "$(sinfo --noheader --format='%D %t')" = "2 idle" ] && [ -e alpha.pid ] && [ -e beta.pid ]; then
        echo ready
        read -r _ || exit 0
    fi
    sleep 0.1
done
exit 1
