# One server, on port 8000:                docker compose up --build
# Two replicas behind nginx, on port 8080: docker compose --profile replicas up --build proxy
name: ystd

x-confined: &confined
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  # A request that has just begun may take 120 s to arrive and 120 s to run. The server gives up after 255 s.
  stop_grace_period: 260s

x-server: &server
  <<: *confined
  build: .
  environment:
    YSTD_API_KEYS: ${YSTD_API_KEYS:-}
    YSTD_CORS_ORIGINS: ${YSTD_CORS_ORIGINS:-}
  tmpfs: ["/tmp:size=64m,mode=1777"]
  cpus: 2
  pids_limit: 512
  # The worst case with the default settings. docs/deployment.md has the sum.
  mem_limit: 12g
  memswap_limit: 12g

services:
  ystd:
    <<: *server
    ports: ["127.0.0.1:8000:8000"]

  replica:
    <<: *server
    profiles: [replicas]
    deploy:
      replicas: 2

  proxy:
    <<: *confined
    profiles: [replicas]
    image: nginx:1.30-alpine
    user: "101:101"
    depends_on:
      replica:
        condition: service_healthy
        # nginx looks up the replicas' addresses as it starts.
        restart: true
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./examples/nginx.conf:/etc/nginx/nginx.conf:ro"]
    # Request bodies wait here, so that they can be sent again. They count as memory.
    tmpfs: ["/tmp:size=2g,mode=1777"]
    cpus: 1
    pids_limit: 64
    mem_limit: 2560m
    memswap_limit: 2560m
