#!/bin/sh
# Run a command in a new network namespace that has only loopback, so that no agent can reach anything but its mock.
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' offline "$@"
