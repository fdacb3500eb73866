apiVersion: apps/v1
kind: Deployment
metadata:
  name: ystd
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels: {app.kubernetes.io/name: ystd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: ystd}
    spec:
      automountServiceAccountToken: false
      # A Service named ystd would otherwise add YSTD_* variables of its own.
      enableServiceLinks: false
      # The preStop pause, then the 255 s that the server gives its running requests.
      terminationGracePeriodSeconds: 270
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: ystd}
      containers:
        - name: ystd
          # Build the Dockerfile, push the image where the cluster can pull it, and name it here.
          image: ystd:local
          imagePullPolicy: IfNotPresent
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            # YSTD_API_KEYS, and any other setting.
            - secretRef: {name: ystd}
          resources:
            requests: {cpu: "1", memory: 12Gi}
            # The worst case with the default settings; docs/deployment.md has the sum.
            # On cgroup v2, exceeding the limit kills the whole container, not only the job process.
            limits: {cpu: "2", memory: 12Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            failureThreshold: 45
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # SIGTERM closes the port at once, so the Service must first stop sending to this pod.
            preStop:
              sleep: {seconds: 10}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: ystd
spec:
  selector: {app.kubernetes.io/name: ystd}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: ystd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: ystd}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
