# Any image with a shell and Go 1.26 or later will do.
ARG BUILDER=golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# The empty folders give their owner to volumes that are mounted on them. "rlnode import" keeps a pipe in /tmp.
RUN CGO_ENABLED=0 go build -trimpath -ldflags="-s -w" -o /out/rlnode ./cmd/rlnode \
 && mkdir -p /out/state/data /out/state/pool /out/state/credentials /out/root \
 && mkdir -m 1777 /out/root/tmp

FROM scratch
COPY --from=build /out/root /
COPY --from=build /out/rlnode /usr/local/bin/rlnode
COPY --from=build --chown=65532:65532 /out/state /var/lib/rlnode
USER 65532:65532
ENV RLNODE_LISTEN=0.0.0.0:7420 RLNODE_HTTP=0.0.0.0:7421 RLNODE_GRPC=0.0.0.0:7422
EXPOSE 7420/tcp 7420/udp 7421/tcp 7422/tcp
ENTRYPOINT ["/usr/local/bin/rlnode"]
CMD ["serve"]
