FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path broker-bin --root /usr/local

FROM debian:bookworm-slim
RUN useradd --system --uid 10001 ottla && install -d -o ottla /var/lib/ottla
COPY --from=build /usr/local/bin/ottla /usr/local/bin/
USER 10001
VOLUME /var/lib/ottla
# These are only defaults: a settings file and KAFKA_* variables both win over them.
# The advertised address suits a port that is published on the clients' own machine.
ENV OTTLA_DEFAULT_LOG_DIRS=/var/lib/ottla \
    OTTLA_DEFAULT_LISTENERS=PLAINTEXT://0.0.0.0:9092 \
    OTTLA_DEFAULT_ADVERTISED_LISTENERS=PLAINTEXT://127.0.0.1:9092
EXPOSE 9092
ENTRYPOINT ["ottla"]
CMD ["serve"]
