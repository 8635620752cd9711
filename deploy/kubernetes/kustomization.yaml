# Not yet run on a real Kubernetes cluster. See docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - limits.yaml
  - services.yaml
  - statefulset.yaml
  - disruption-budget.yaml
images:
  - name: rlnode
    newName: registry.example.com/rlnode # where you pushed the image
    newTag: latest
