#!/bin/sh
# Usage: make-certs.sh FOLDER [DAYS]
#
# Makes a certificate authority for one cluster, and a certificate for the scheduler, the workers and the
# clients. Whoever holds one of the keys can run any code on the cluster.
set -eu

folder=${1:?Usage: make-certs.sh FOLDER [DAYS]}
days=${2:-365}
if [ -e "$folder" ]; then
    echo "$folder exists, and is never replaced. Give another folder." >&2
    exit 2
fi
umask 077
mkdir -p "$folder"
cd "$folder"

# The scheduler, through its drivers, and the workers both accept and open connections.
cat >openssl.cnf <<END
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
[scheduler]
extendedKeyUsage = serverAuth, clientAuth
[worker]
extendedKeyUsage = serverAuth, clientAuth
[client]
extendedKeyUsage = clientAuth
END
for name in ca scheduler worker client; do
    openssl ecparam -name prime256v1 -genkey -noout -out $name.key
done
openssl req -config openssl.cnf -new -x509 -extensions ca -key ca.key -subj "/CN=swiftdask authority" \
    -days "$days" -out ca.crt
for role in scheduler worker client; do
    openssl req -config openssl.cnf -new -key $role.key -subj "/CN=swiftdask $role" |
        openssl x509 -req -sha256 -extfile openssl.cnf -extensions $role -CA ca.crt -CAkey ca.key \
            -set_serial "0x$(openssl rand -hex 16)" -days "$days" -out $role.crt
done
rm openssl.cnf ca.key # With no key, the authority can never vouch for anyone else.

here=$(pwd | sed "s/'/''/g")
cat >dask.yaml <<END
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: '$here/ca.crt'
      scheduler: {cert: '$here/scheduler.crt', key: '$here/scheduler.key'}
      worker: {cert: '$here/worker.crt', key: '$here/worker.key'}
      client: {cert: '$here/client.crt', key: '$here/client.key'}
END
echo "Made certificates for $days days. Dask uses them with DASK_CONFIG=$(pwd)/dask.yaml"
