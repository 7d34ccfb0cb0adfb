# A CPU head on Kubernetes, and GPU workers that come and go with the work. Needs KubeRay 1.6. See docs/clusters.md.
#
#   kubectl apply -f clusters/kuberay.yaml
#
# Change the line marked EDIT first. The GPU nodes need NVIDIA driver 580 or later, and a T4 or a newer GPU.
apiVersion: v1
kind: PersistentVolumeClaim      # the stores; it stays when the RayCluster is deleted
metadata:
  name: earl-ray-stores
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: earl-ray
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}     # KubeRay keeps the token in the Secret earl-ray
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP       # the dashboard is reached by port-forward only
    rayStartParams:
      num-cpus: "0"              # it schedules and stores, and never trains
      disable-usage-stats: "true"
    template:
      spec:
        containers:
          - name: ray-head
            image: &image YOUR-REGISTRY/earl-ray   # EDIT; built from clusters/Dockerfile
            workingDir: /project
            env:
              - {name: EARL_RAY_STORES, value: /stores}
            resources:
              requests: {cpu: "2", memory: 16Gi}
              limits: {cpu: "2", memory: 16Gi}
            volumeMounts:
              - {name: stores, mountPath: /stores}
        volumes:
          - name: stores
            persistentVolumeClaim: {claimName: earl-ray-stores}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              resources:
                requests: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 12Gi, nvidia.com/gpu: "1"}
