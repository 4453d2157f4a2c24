#!/bin/sh
# Makes the certificates, the object store's keys and Jupyter's token that compose.yaml needs.
set -eu
cd "$(dirname "$0")"

../make-certs.sh certs
# Containers run as another user, and mount these files one by one. The folder keeps them private here.
chmod 644 certs/*.crt certs/*.key

umask 077
cat >.env <<END
STORE_KEY_ID=$(openssl rand -hex 10)
STORE_SECRET=$(openssl rand -hex 20)
JUPYTER_TOKEN=$(openssl rand -hex 24)
END
echo "The object store's keys and Jupyter's token are in $(pwd)/.env"
