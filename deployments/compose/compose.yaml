# The demo of `make run`, in containers. docs/start/install.md has the commands.
name: toolshed-demo

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-tickets-token: &tickets-token
  TICKETS_TOKEN: ${TICKETS_TOKEN:?set it to any random text}

# The demo's services listen only on loopback, so they share the gateway's network.
x-demo-service: &demo-service
  <<: *confined
  image: python:3.13-slim-bookworm
  user: "65532:65532"
  init: true
  network_mode: service:toolshed
  working_dir: /demo
  volumes: ["../../providers:/demo/providers:ro"]

services:
  toolshed:
    <<: *confined
    build: ../..
    command: [up]
    environment:
      <<: *tickets-token
      TOOLSHED_CONFIG: /etc/toolshed/toolshed.toml
    ports: ["127.0.0.1:8080:8080"]
    tmpfs: [/tmp]
    stop_grace_period: 30s
    volumes:
      - ./toolshed.toml:/etc/toolshed/toolshed.toml:ro
      - ../../config/tool-registry.json:/etc/toolshed/tool-registry.json:ro
  firewall:
    <<: *demo-service
    command: [python, -m, providers.firewall, --port=9100]
  operations:
    <<: *demo-service
    command: [python, -m, providers.operations, --port=9101]
  tickets:
    <<: *demo-service
    command: [python, -m, providers.tickets, --port=9102]
    environment: *tickets-token
