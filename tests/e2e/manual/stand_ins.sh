#!/bin/bash
# Makes the programs and files that the manual's examples use. A program that would compute fails without a lease.
set -eu
mkdir -p stand-ins runs
touch runs/{a,b,c} torch.py
cp -r "$REPOSITORY/deploy" .

cat > solver << 'END'
#!/bin/sh
echo "$0 $*: lease ${GPUBROKER_LEASE:?}, GPUs $GPUBROKER_LEASE_GPUS"
END
echo 'import os; print(os.environ["GPUBROKER_LEASE"], os.environ["CUDA_VISIBLE_DEVICES"])' | tee train.py > evaluate.py
echo '#!/bin/sh' > prepare
# Each of the tests' hosts has the same /tmp, where Open MPI's daemons would meet.
cat > stand-ins/ssh << 'END'
#!/bin/sh
TMPDIR=$(mktemp -d) exec on-node "$@"
END
chmod +x solver prepare stand-ins/ssh
cp solver simulate
