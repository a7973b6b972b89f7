FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path broker-bin --root /usr/local

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 ottla && install -d -o ottla /var/lib/ottla
COPY --from=build /usr/local/bin/ottla /usr/local/bin/
USER 10001
VOLUME /var/lib/ottla
# Clients are told this address, which suits a port that is published on their own machine.
ENV KAFKA_LOG_DIRS=/var/lib/ottla \
    KAFKA_LISTENERS=PLAINTEXT://0.0.0.0:9092 \
    KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092
EXPOSE 9092
ENTRYPOINT ["ottla"]
CMD ["serve"]
