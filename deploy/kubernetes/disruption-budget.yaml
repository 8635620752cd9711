apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rlnode
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rlnode
