# Three nodes, open to anyone who can reach them. Clients on this machine use 127.0.0.1:9092 to 9094,
# and other containers use node1:9092 to node3:9092.
name: ottla

x-node: &node
  build: ..
  restart: unless-stopped
  stop_grace_period: 1m
  healthcheck:
    test: [CMD, ottla, cluster, health]
    interval: 10s

x-settings: &settings
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@node1:9093,2@node2:9093,3@node3:9093
  KAFKA_LISTENERS: INSIDE://0.0.0.0:9092,HOST://0.0.0.0:19092,CONTROLLER://0.0.0.0:9093
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER

services:
  node1:
    <<: *node
    ports: ["127.0.0.1:9092:19092"]
    volumes: ["node1:/var/lib/ottla"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://node1:9092,HOST://127.0.0.1:9092

  node2:
    <<: *node
    ports: ["127.0.0.1:9093:19092"]
    volumes: ["node2:/var/lib/ottla"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://node2:9092,HOST://127.0.0.1:9093

  node3:
    <<: *node
    ports: ["127.0.0.1:9094:19092"]
    volumes: ["node3:/var/lib/ottla"]
    environment:
      <<: *settings
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://node3:9092,HOST://127.0.0.1:9094

volumes:
  node1:
  node2:
  node3:
