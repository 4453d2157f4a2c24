# A cluster for the Dask operator. docs/deploy.md makes the secrets that it names.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: swiftdask-jobs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: swiftdask
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: swiftdask:0.4.0
          # The dashboard asks for no password, so it stays on the pod's loopback, for kubectl port-forward.
          args: [dask, scheduler, --preload, swiftdask.service, --protocol, tls, --host, 0.0.0.0,
                 --port, "8786", --dashboard-address, "127.0.0.1:8787"]
          envFrom:
            - secretRef: {name: swiftdask-store, optional: true}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
            - {name: jobs, mountPath: /var/lib/swiftdask/state}
      volumes:
        - name: tls
          secret:
            secretName: swiftdask-tls
            defaultMode: 288 # 0440
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: scheduler.crt, path: scheduler.crt}
              - {key: scheduler.key, path: scheduler.key}
        - name: jobs
          persistentVolumeClaim: {claimName: swiftdask-jobs}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: swiftdask
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: swiftdask:0.4.0
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --no-dashboard, --dashboard-address,
                 "127.0.0.1:0", --nthreads, "4"]
          env:
            # Left to itself, the operator would give a tcp:// address.
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://swiftdask-scheduler:8786"}
          envFrom:
            - secretRef: {name: swiftdask-store, optional: true}
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /run/secrets/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: swiftdask-tls
            defaultMode: 288
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: worker.crt, path: worker.crt}
              - {key: worker.key, path: worker.key}
