# A DaskJob for the Dask Kubernetes operator, which starts the cluster, runs the scan, and removes the cluster.
# Set the image, the two URLs and the label column. docs/clusters.md says how to make the secret.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: distnoise-scan
spec:
  job:
    spec:
      restartPolicy: Never
      containers:
        - name: scan
          image: &image distnoise:local
          command: [distnoise, scan]
          args:
            - s3://BUCKET/orders/
            - --label=status
            - --out=s3://BUCKET/orders-scan
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
          env:
            # The operator starts this pod together with the scheduler's, which may still have to pull its image.
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 10m}
          envFrom: &credentials
            - secretRef:
                name: distnoise-storage
          resources:
            requests: {cpu: "1", memory: 2Gi}
  cluster:
    spec:
      worker:
        replicas: 4
        spec:
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "4", --memory-limit, 8GiB, --no-dashboard]
              envFrom: *credentials
              resources:
                requests: {cpu: "4", memory: 8Gi}
                limits: {memory: 8Gi}
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler]
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
                - {name: http-dashboard, containerPort: 8787, protocol: TCP}
              readinessProbe:
                httpGet: {port: http-dashboard, path: /health}
                periodSeconds: 5
              resources:
                requests: {cpu: "1", memory: 2Gi}
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: distnoise-scan
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
            - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
