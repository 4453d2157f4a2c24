# Dask's settings in the image. A container mounts only the certificate and the key of its own role.
distributed:
  comm:
    require-encryption: true
    tls:
      ca-file: /run/secrets/tls/ca.crt
      scheduler: {cert: /run/secrets/tls/scheduler.crt, key: /run/secrets/tls/scheduler.key}
      worker: {cert: /run/secrets/tls/worker.crt, key: /run/secrets/tls/worker.key}
      client: {cert: /run/secrets/tls/client.crt, key: /run/secrets/tls/client.key}
  scheduler:
    http:
      # The others serve logs, and a proxy, to anyone who reaches the port.
      routes: [distributed.http.health, distributed.http.statics]
swiftdask:
  state-dir: /var/lib/swiftdask/state
