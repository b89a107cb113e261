"""Runs a command with a Kernway node on each machine of a Ray cluster, named in KERNWAY_NODES."""

import argparse
import os
import signal
import subprocess
import sys

import ray

from ..errors import Error
from ._nodes import Nodes


def main() -> int:
    parser = argparse.ArgumentParser("python -m kernway.ray", description=__doc__)
    parser.add_argument("--address", default="auto", help="the cluster's [default: RAY_ADDRESS, or the one here]")
    parser.add_argument("--num-cpus", type=float, metavar="N", help="to hold on each machine [default: all]")
    parser.add_argument("--num-gpus", type=float, metavar="N", help="to hold on each machine [default: all]")
    parser.add_argument("--timeout", type=float, default=120, metavar="S", help="to wait for them [default: 120]")
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="after --, such as: kernway exec -- clinfo")
    args = parser.parse_args()
    try:
        ray.init(args.address, logging_level="ERROR")
        with Nodes(num_cpus=args.num_cpus, num_gpus=args.num_gpus, timeout=args.timeout) as nodes:
            program = subprocess.Popen(args.command, env=os.environ | nodes.environment)
            # The terminal sends Ctrl-C to the program too, which may need its devices in order to stop.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, lambda number, _: program.send_signal(number))
            status = program.wait()
    except (Error, OSError, ray.exceptions.RayError) as error:
        print(f"error: {getattr(error, 'cause', None) or error}", file=sys.stderr)
        return 1
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
