# How nodes find each other. A node is not ready until it has joined, so the
# name must list pods that are not ready yet.
apiVersion: v1
kind: Service
metadata:
  name: rlnode-peers
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: rlnode
  ports:
    - {name: cluster, port: 7420, protocol: TCP}
    - {name: gossip, port: 7420, protocol: UDP}
---
# What applications call.
apiVersion: v1
kind: Service
metadata:
  name: rlnode
spec:
  selector:
    app.kubernetes.io/name: rlnode
  ports:
    - {name: http, port: 7421}
    - {name: grpc, port: 7422, appProtocol: grpc}
