#!/bin/sh
# Undoes provisioning. The ledger's folder stays unless --purge-ledger is given.
set -eu

remove() {
    for path in "$@"; do
        if [ -e "$path" ]; then
            rm -rf --one-file-system "$path"
            echo "removed $path"
        fi
    done
}

for name in agent announcer firmware shaping wifi zram; do
    if [ -e "/etc/systemd/system/flowerbed-$name.service" ]; then
        systemctl disable --quiet --now "flowerbed-$name.service"
        remove "/etc/systemd/system/flowerbed-$name.service"
    fi
done
systemctl stop flowerbed-trial.service 2>/dev/null || true
remove /etc/systemd/system/apt-.service.d/flowerbed-apt.conf
rmdir /etc/systemd/system/apt-.service.d 2>/dev/null || true
systemctl daemon-reload

if [ -e /opt/flowerbed/bin/shape.py ]; then
    /usr/bin/python3 /opt/flowerbed/bin/shape.py clear
fi
if [ -e /etc/systemd/journald.conf.d/flowerbed-journal.conf ]; then
    remove /etc/systemd/journald.conf.d/flowerbed-journal.conf
    systemctl restart systemd-journald.service
fi
remove /usr/local/bin/flowerbed-predict
# Moved first, so that an interrupted reset leaves nothing that looks like a whole release.
remove /opt/.flowerbed-removed
if [ -e /opt/flowerbed ]; then
    mv /opt/flowerbed /opt/.flowerbed-removed
fi
remove /opt/.flowerbed-removed /etc/flowerbed /var/cache/flowerbed /dev/shm/flowerbed \
    /etc/udev/rules.d/90-flowerbed-wifi.rules /etc/NetworkManager/conf.d/zz-flowerbed-wifi.conf

if [ "${1:-}" = --purge-ledger ]; then
    remove /var/lib/flowerbed
elif [ -d /var/lib/flowerbed ]; then
    # The next system user may get the same number. systemd hands the folder back to the agent.
    chown -R -h root:root /var/lib/flowerbed
fi
if id flowerbed >/dev/null 2>&1 && [ "$(getent passwd flowerbed | cut -d: -f6)" = /var/lib/flowerbed ]; then
    userdel flowerbed
    echo "removed the user"
fi
sync --file-system /etc /opt /var
