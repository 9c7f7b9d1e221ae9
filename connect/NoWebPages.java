import jakarta.ws.rs.container.ContainerRequestContext;
import jakarta.ws.rs.container.ContainerRequestFilter;
import jakarta.ws.rs.core.Response;
import java.util.Map;
import org.apache.kafka.connect.rest.ConnectRestExtension;
import org.apache.kafka.connect.rest.ConnectRestExtensionContext;

/**
 * Rejects browser requests to a worker that has no authentication. A page on another site could otherwise use DNS
 * rebinding to reach it, and make a connector send the database's password to any host.
 */
public class NoWebPages implements ConnectRestExtension, ContainerRequestFilter {
    private static final String OWN_HOST = "(localhost|127\\.0\\.0\\.1|connect)(:\\d+)?";

    @Override
    public void filter(ContainerRequestContext request) {
        if (request.getHeaderString("Origin") != null || !String.valueOf(request.getHeaderString("Host")).matches(OWN_HOST)) {
            request.abortWith(Response.status(Response.Status.FORBIDDEN).entity("web pages may not call this worker\n").build());
        }
    }

    @Override
    public void register(ConnectRestExtensionContext context) { context.configurable().register(this); }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}

    @Override
    public String version() { return "1"; }
}
