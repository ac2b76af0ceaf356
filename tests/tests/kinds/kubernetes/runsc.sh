#!/bin/sh
# runsc for containerd's own shim, with the three things that gVisor's shim does differently.
runsc() { later-runsc --network=host --pod-init-config="${0%/*}/session.json" "$@"; }
for word; do
    case ${id:-} in --root) root=$word ;; --bundle) bundle=$word ;; --pid-file) pid_file=$word ;; esac
    id=$word
done

case " $* " in
*" start "*)
    # The shim waits for this output to close, and the gofer that starts now would hold it open.
    runsc "$@" >/dev/null 2>&1
    ;;
*" create "*)
    runsc "$@" || exit
    grep -q 'container-type":"container' "$bundle/config.json" || exit 0
    # A pod's container has no process on the host whose end the shim could wait for, so it gets one.
    {
        while runsc --root "$root" state "$id" | grep -q '"created"'; do sleep 0.2; done
        runsc --root "$root" wait "$id"
    } >/dev/null 2>&1 </dev/null &
    printf %s $! >"$pid_file"
    ;;
*" kill "*)
    # These are runc's words for a container that has ended, and any others make the shim try again for ever.
    said=$(runsc "$@" 2>&1) && exit
    echo "$said" | sed 's/sandbox is not running/container not running/' >&2
    exit 1
    ;;
*) runsc "$@" ;;
esac
