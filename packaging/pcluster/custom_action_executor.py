#!/usr/bin/env python3
"""Hands ParallelCluster's custom actions to nodeboot."""
import os
import sys

# The caller's PATH is that of cloud-init or cfn-init, which may lack either place.
path = os.pathsep.join([os.environ.get("PATH") or os.defpath, "/usr/local/bin", "/usr/bin"])
for directory in filter(os.path.isabs, path.split(os.pathsep)):
    binary = os.path.join(directory, "nodeboot")
    if os.path.isfile(binary):
        os.execv(binary, [binary, "pcluster", *sys.argv[1:]])
sys.exit("custom_action_executor.py: nodeboot is not installed")
