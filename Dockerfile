# One image for every role: `toolshed up`, the dispatcher, and Envoy beside it.
FROM rust:1.95.0-bookworm AS build
RUN rustup target add wasm32-wasip1
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY agent-proxy agent-proxy
COPY filter-wasm filter-wasm
COPY dispatcher dispatcher
COPY cli cli
COPY bench bench
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release && cp target/release/toolshed /toolshed

FROM envoyproxy/envoy:distroless-v1.40.2 AS envoy

# The C library and root certificates, and no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=envoy /usr/local/bin/envoy /usr/local/bin/envoy
COPY --from=build /toolshed /usr/local/bin/toolshed
COPY LICENSE /usr/share/doc/toolshed/LICENSE
USER 65532:65532
EXPOSE 8080
ENTRYPOINT ["toolshed"]
CMD ["--help"]
