# docker build -f deploy/Dockerfile --target operator .   (or --target agent)
FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .

FROM source AS build-operator
RUN cargo build --locked --profile dist --bin refit

FROM source AS build-agent
RUN cargo fetch --locked && cargo build-agent

# Steps run in the host's root, so the agent needs nothing of its own.
FROM scratch AS agent
COPY --from=build-agent /src/target/agent/refit-agent /refit-agent
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["/refit-agent"]

FROM debian:bookworm-slim AS operator
COPY --from=source /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build-operator /src/target/dist/refit /refit
USER 65532:65532
ENTRYPOINT ["/refit"]
