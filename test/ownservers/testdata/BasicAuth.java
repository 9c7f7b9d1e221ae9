import jakarta.ws.rs.container.ContainerRequestFilter;
import jakarta.ws.rs.core.Response;
import java.util.Map;
import org.apache.kafka.connect.rest.ConnectRestExtension;
import org.apache.kafka.connect.rest.ConnectRestExtensionContext;

/** Answers 401 unless a request's Authorization header equals the worker's variable EXPECTED_AUTHORIZATION. */
public class BasicAuth implements ConnectRestExtension {
    @Override
    public void register(ConnectRestExtensionContext context) {
        ContainerRequestFilter filter = request -> {
            if (!System.getenv("EXPECTED_AUTHORIZATION").equals(request.getHeaderString("Authorization"))) {
                request.abortWith(Response.status(Response.Status.UNAUTHORIZED).entity("unauthorized").build());
            }
        };
        context.configurable().register(filter, ContainerRequestFilter.class);
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}

    @Override
    public String version() { return "1"; }
}
