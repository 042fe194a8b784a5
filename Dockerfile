FROM rust:1.100-bookworm AS builder
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY src src
# Naming the target keeps crt-static away from procedural macros, which cannot be static.
RUN target=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --bin holdfast --target "$target" \
 && install -D "target/$target/release/holdfast" /out/holdfast

FROM scratch
LABEL org.opencontainers.image.title=Holdfast org.opencontainers.image.licenses=Apache-2.0
COPY --from=builder /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=builder /out/holdfast /usr/local/bin/holdfast
COPY LICENSE /LICENSE
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/holdfast"]
