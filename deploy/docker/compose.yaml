# Three voters, joined at the first start.
#   docker compose --file deploy/docker/compose.yaml up --detach
#   docker compose --file deploy/docker/compose.yaml exec alpha harnessctl status
name: harnessd

x-confined: &confined
  build:
    context: ../..
    dockerfile: deploy/docker/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  alpha:
    <<: *confined
    command: --name alpha --advertise alpha:7420 --metrics-listen 0.0.0.0:7423 --log-format json
    volumes: ["alpha:/data"]
    restart: unless-stopped
  beta:
    <<: *confined
    command: --name beta --advertise beta:7420 --metrics-listen 0.0.0.0:7423 --log-format json
    volumes: ["beta:/data"]
    restart: unless-stopped
  gamma:
    <<: *confined
    command: --name gamma --advertise gamma:7420 --metrics-listen 0.0.0.0:7423 --log-format json
    volumes: ["gamma:/data"]
    restart: unless-stopped
  join:
    <<: *confined
    entrypoint: harnessd-join /homes/alpha /homes/beta /homes/gamma
    volumes: ["alpha:/homes/alpha", "beta:/homes/beta", "gamma:/homes/gamma"]
    healthcheck: { disable: true }
    depends_on:
      alpha: { condition: service_healthy }
      beta: { condition: service_healthy }
      gamma: { condition: service_healthy }

volumes:
  alpha:
  beta:
  gamma:
