# Three nodes that find each other by DNS. See docs/deploying.md.
#
#   docker compose up -d --build
#   docker compose exec node rlnode ready --wait 1m
#   docker compose exec node rlnode check api alice
#   echo RLNODE_NODES=5 >>.env && docker compose up -d --no-recreate

x-rlnode: &rlnode
  build:
    context: .
    args:
      BUILDER: ${RLNODE_BUILDER:-golang:1.26}
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  # Makes the cluster secret, the tokens and the certificates, unless they exist, and exits.
  credentials:
    <<: *rlnode
    command: [keygen, --dir, /var/lib/rlnode/credentials, --hosts, node]
    network_mode: none
    volumes:
      - credentials:/var/lib/rlnode/credentials

  node:
    <<: *rlnode
    deploy:
      # Set it in .env, which every "up" reads. The next "up" would undo a --scale.
      replicas: ${RLNODE_NODES:-3}
    depends_on:
      credentials:
        condition: service_completed_successfully
    environment:
      RLNODE_JOIN: node:7420
      RLNODE_LIMITS: /etc/rlnode/limits.yaml
      # Replicas share one volume, and each takes a data directory in it.
      RLNODE_DATA_POOL: /var/lib/rlnode/pool
      RLNODE_SECRET_FILE: /var/lib/rlnode/credentials/secret
      RLNODE_TOKEN_FILE: /var/lib/rlnode/credentials/token
      RLNODE_ADMIN_TOKEN_FILE: /var/lib/rlnode/credentials/admin-token
      RLNODE_TLS_CERT: /var/lib/rlnode/credentials/node.pem
      RLNODE_TLS_KEY: /var/lib/rlnode/credentials/node-key.pem
      # For the health check, and for commands run with "exec".
      RLNODE_CA: /var/lib/rlnode/credentials/ca.pem
    volumes:
      # The folder, not the file: an editor that saves by renaming would detach a mounted file.
      - ./deploy/compose:/etc/rlnode:ro
      - credentials:/var/lib/rlnode/credentials:ro
      # Covers the authority's key, with which a node could sign for any name. The file must exist.
      - /dev/null:/var/lib/rlnode/credentials/ca-key.pem:ro
      - data:/var/lib/rlnode/pool
    # "rlnode import" keeps a pipe here.
    tmpfs: [/tmp]
    # Docker picks the host ports, so any number of nodes fit: docker compose port node 7421
    ports:
      - 127.0.0.1::7421
      - 127.0.0.1::7422
    healthcheck:
      test: [CMD, rlnode, ready]
      interval: 5s
      start_period: 30s
    stop_grace_period: 40s
    restart: unless-stopped

# Only "down --volumes" erases these.
volumes:
  credentials:
  data:
