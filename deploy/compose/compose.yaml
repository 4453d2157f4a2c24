# A scheduler, workers, an object store and Jupyter on one machine:
#   ./setup.sh && docker compose up --build --detach
name: swiftdask

x-image: &image
  image: swiftdask:0.4.0
  init: true
  restart: always # Workers exit with status 0 when they lose their scheduler.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-store-keys: &store-keys
  AWS_ACCESS_KEY_ID: ${STORE_KEY_ID:?Run ./setup.sh first}
  AWS_SECRET_ACCESS_KEY: ${STORE_SECRET:?Run ./setup.sh first}

x-store: &store
  <<: *store-keys
  AWS_ENDPOINT_URL: http://store:8333
  AWS_REGION: us-east-1

services:
  scheduler:
    <<: *image
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    # The dashboard asks for no password, so it stays on the container's own loopback.
    command: >-
      dask scheduler --preload swiftdask.service
      --protocol tls --host 0.0.0.0 --port 8786 --dashboard-address 127.0.0.1:8787
    environment: *store
    ports: ["127.0.0.1:8786:8786"]
    volumes: ["jobs:/var/lib/swiftdask"]
    secrets:
      - {source: ca-cert, target: /run/secrets/tls/ca.crt}
      - {source: scheduler-cert, target: /run/secrets/tls/scheduler.crt}
      - {source: scheduler-key, target: /run/secrets/tls/scheduler.key}

  worker:
    <<: *image
    pull_policy: never
    command: dask worker tls://scheduler:8786 --no-dashboard --dashboard-address 127.0.0.1:0 --nthreads 2
    environment: *store
    depends_on: [scheduler]
    deploy:
      replicas: 2
      resources: {limits: {memory: 4G}}
    secrets:
      - {source: ca-cert, target: /run/secrets/tls/ca.crt}
      - {source: worker-cert, target: /run/secrets/tls/worker.crt}
      - {source: worker-key, target: /run/secrets/tls/worker.key}

  jupyter:
    <<: *image
    pull_policy: never
    command: jupyter lab --ip 0.0.0.0 --port 8888 --no-browser
    environment:
      <<: *store
      DASK_SCHEDULER_ADDRESS: tls://scheduler:8786
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:?Run ./setup.sh first}
    depends_on: [scheduler]
    ports: ["127.0.0.1:8888:8888"]
    volumes: ["notebooks:/var/lib/swiftdask"]
    secrets:
      - {source: ca-cert, target: /run/secrets/tls/ca.crt}
      - {source: client-cert, target: /run/secrets/tls/client.crt}
      - {source: client-key, target: /run/secrets/tls/client.key}

  store:
    image: chrislusf/seaweedfs:4.18
    restart: always
    # Only the S3 gateway listens beyond the container's loopback. Its second port, for gRPC, takes no keys,
    # so it is given mutual TLS.
    command: >-
      server -dir=/data -ip=127.0.0.1 -volume.max=0 -master.volumeSizeLimitMB=1024
      -master.volumePreallocate=false -master.telemetry=false
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment:
      <<: *store-keys
      WEED_GRPC_CA: /run/secrets/tls/ca.crt
      WEED_GRPC_S3_CERT: /run/secrets/tls/worker.crt
      WEED_GRPC_S3_KEY: /run/secrets/tls/worker.key
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["objects:/data"]
    secrets:
      - {source: ca-cert, target: /run/secrets/tls/ca.crt}
      - {source: worker-cert, target: /run/secrets/tls/worker.crt}
      - {source: worker-key, target: /run/secrets/tls/worker.key}

  # Makes the bucket s3://data, which SeaweedFS does at the first write to it, and exits.
  bucket:
    <<: *image
    pull_policy: never
    restart: on-failure
    command: python -c "import obstore; obstore.store.from_url('s3://data').put('.keep', b'')"
    environment:
      <<: *store
      AWS_ALLOW_HTTP: "true"
    depends_on: [store]

volumes:
  jobs:
  notebooks:
  objects:

secrets:
  ca-cert: {file: certs/ca.crt}
  scheduler-cert: {file: certs/scheduler.crt}
  scheduler-key: {file: certs/scheduler.key}
  worker-cert: {file: certs/worker.crt}
  worker-key: {file: certs/worker.key}
  client-cert: {file: certs/client.crt}
  client-key: {file: certs/client.key}
