# One image for the scheduler, the workers and Jupyter. From the root of the repository:
#   docker build --file deploy/Dockerfile --tag swiftdask:0.4.0 .
FROM python:3.11-slim

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/requirements.lock \
        --requirement /source/deploy/requirements.txt /source

RUN useradd --uid 1000 --create-home --home-dir /var/lib/swiftdask swiftdask
COPY deploy/dask.yaml /etc/dask/dask.yaml
COPY --chown=1000:1000 examples/ /var/lib/swiftdask/examples/

USER 1000:1000
WORKDIR /var/lib/swiftdask
ENV HOME=/var/lib/swiftdask
CMD ["swiftdask", "--help"]
